// Several kinds of sharing between goroutines, chosen by the argument. The check supplies the constant `padding`.
package main

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
)

type Epoch struct {
	_     [padding]byte
	value uint64
}

type Shard struct {
	_     [padding]byte
	lock  sync.Mutex
	count uint64
}

// An allocation of this size starts a line.
type State struct {
	epochs [4]Epoch
	shards [2]Shard
	_      [1024 - 64 - 6*padding]byte
}

func main() {
	state := new(State)
	kinds := map[string]func(int){
		"store": func(me int) {
			for i := uint64(0); i < 30000000; i++ {
				atomic.StoreUint64(&state.epochs[me].value, i)
			}
		},
		// Four goroutines yield every few milliseconds, so every thread is seen on every counter.
		"moving": func(me int) {
			for i := 0; i < 16000000; i++ {
				atomic.AddUint64(&state.epochs[me].value, 1)
				if i%200000 == 0 {
					runtime.Gosched()
				}
			}
		},
		"locks":    func(me int) { count(&state.shards[me]) },
		"one_lock": func(int) { count(&state.shards[0]) },
	}
	goroutines := 2
	if os.Args[1] == "moving" {
		goroutines = 4
	}
	var done sync.WaitGroup
	done.Add(goroutines)
	for me := 0; me < goroutines; me++ {
		go func(me int) {
			defer done.Done()
			kinds[os.Args[1]](me)
		}(me)
	}
	done.Wait()
}

func count(shard *Shard) {
	for i := 0; i < 16000000; i++ {
		shard.lock.Lock()
		shard.count++
		shard.lock.Unlock()
	}
}
