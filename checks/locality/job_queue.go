// Counting the jobs follows Next through memory in no order. With an argument, they are linked in order.
package main

import (
	"math/rand"
	"os"
	"runtime/debug"
)

type Job struct {
	Next     *Job
	Priority int
}

//go:noinline
func length(job *Job) (count int) {
	for ; job != nil; job = job.Next {
		count++
	}
	return
}

func main() {
	debug.SetGCPercent(-1)
	jobs, order := make([]Job, 1_000_000), rand.Perm(1_000_000)
	for i := 1; i < len(jobs); i++ {
		if len(os.Args) > 1 {
			order[i-1], order[i] = i-1, i
		}
		jobs[order[i-1]].Next = &jobs[order[i]]
	}
	for pass := 0; pass < 6 || len(os.Args) > 1 && pass < 100; pass++ {
		length(&jobs[order[0]])
	}
}
