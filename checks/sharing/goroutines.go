// False sharing between two counters. The check supplies the constant `padding`.
package main

import (
	"sync"
	"sync/atomic"
)

// An allocation of this size starts a line.
type Metrics struct {
	requests uint64
	_        [padding]byte
	errors   uint64
	_        [240 - padding]byte
}

func main() {
	metrics := new(Metrics)
	var done sync.WaitGroup
	done.Add(2)
	go func() {
		defer done.Done()
		for i := 0; i < 30000000; i++ {
			atomic.AddUint64(&metrics.requests, 1)
		}
	}()
	go func() {
		defer done.Done()
		for i := 0; i < 30000000; i++ {
			atomic.AddUint64(&metrics.errors, 1)
		}
	}()
	done.Wait()
}
