// The first counters of 56 rows of 4 KiB all fall in one set. With an argument, each row is one line longer.
package main

import "os"

var shards [56][512]int64
var paddedShards [56][520]int64

//go:noinline
func tick() {
	for i := range shards {
		shards[i][0]++
	}
}

//go:noinline
func tickPadded() {
	for i := range paddedShards {
		paddedShards[i][0]++
	}
}

func main() {
	for round := 0; round < 3_000_000; round++ {
		if len(os.Args) > 1 {
			tickPadded()
		} else {
			tick()
		}
	}
}
