// The two ends of a queue, each with two counts, declared alternately.
package main

import "sync/atomic"

type Ends struct {
	pushed, popped atomic.Int64
	full, empty    atomic.Int64
}

//go:noinline
func (ends *Ends) push() {
	ends.pushed.Add(1)
	ends.full.Add(1)
}

//go:noinline
func (ends *Ends) pop() {
	ends.popped.Add(1)
	ends.empty.Add(1)
}

func main() {
	ends, done := new(Ends), make(chan bool)
	go func() {
		for i := 0; i < 12000000; i++ {
			ends.push()
		}
		done <- true
	}()
	for i := 0; i < 12000000; i++ {
		ends.pop()
	}
	<-done
}
