// After "=>" come the fields that a line's instructions touch.
package main

import "sync/atomic"

type Meter struct{ hits, misses int64 }

//go:noinline
func count(meter *Meter) {
	atomic.AddInt64(&meter.misses, 1) // => main.Meter.misses
}

func main() { count(new(Meter)) }
