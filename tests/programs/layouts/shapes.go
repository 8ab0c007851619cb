// Structs whose declarations the tests write again. Each is replaced between its `begin` and `end` lines.
package main

import (
	"sync"
	"sync/atomic"
)

type job struct{ id int16 }

// begin plain
type Plain struct {
	sync.Mutex
	flag bool
	// How often it was found.
	Hits      atomic.Int64 `json:"hits"`
	low, high int32        // Both count.
	names     map[string][]*job
	done      chan struct{}
	each      func(int, ...string) error
	value     interface{}
	bytes     [3]byte
}

// end

// begin generic
type Window[T any] struct {
	first T
	items []T
	last  T
}

// end

var all struct {
	plain   Plain
	generic Window[int16]
	// more
}

func main() { all.plain.Hits.Add(int64(all.generic.first)) }
