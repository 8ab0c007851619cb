// A sweep reads only Deadline, 8 bytes of each 160. With an argument, the deadlines have a slice of their own.
package main

import "os"

type Lease struct {
	Holder   [152]byte
	Deadline int64
}

//go:noinline
func overdue(leases []Lease, now int64) (count int) {
	for i := range leases {
		if leases[i].Deadline < now {
			count++
		}
	}
	return
}

//go:noinline
func overdueDeadlines(deadlines []int64, now int64) (count int) {
	for _, deadline := range deadlines {
		if deadline < now {
			count++
		}
	}
	return
}

func main() {
	leases, deadlines := make([]Lease, 400_000), make([]int64, 400_000)
	for i := range leases {
		leases[i].Deadline, deadlines[i] = 1000, 1000
	}
	for now := int64(0); now < 200; now++ {
		if len(os.Args) > 1 {
			overdueDeadlines(deadlines, now)
		} else {
			overdue(leases, now)
		}
	}
}
