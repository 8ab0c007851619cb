// A large slice is changed in order, and every byte is used.
package main

//go:noinline
func accumulate(values []int64) {
	for i := 1; i < len(values); i++ {
		values[i] += values[i-1] + 1
	}
}

func main() {
	values := make([]int64, 6_000_000)
	for pass := 0; pass < 50; pass++ {
		accumulate(values)
	}
}
