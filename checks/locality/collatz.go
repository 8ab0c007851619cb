// It reads one field of each large struct, but the time goes to arithmetic.
package main

type Task struct {
	Start uint64
	Notes [120]byte
}

//go:noinline
func steps(tasks []Task) (count int) {
	for i := range tasks {
		for value := tasks[i].Start; value != 1; count++ {
			if value%2 == 0 {
				value /= 2
			} else {
				value = 3*value + 1
			}
		}
	}
	return
}

func main() {
	tasks := make([]Task, 300_000)
	for i := range tasks {
		tasks[i].Start = uint64(i) + 1
	}
	for pass := 0; pass < 4; pass++ {
		steps(tasks)
	}
}
