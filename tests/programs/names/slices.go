// After "=>" come the names that a line's instructions must have. Those after "maybe" may appear too.
package main

import (
	"sync"
	"sync/atomic"
)

type Order struct {
	note  [7]int64
	price int64
}

type Cache struct {
	size   int64
	lock   sync.Mutex
	counts []int64
	hits   atomic.Int64
}

type Link struct {
	weight int64
	next   *Link
}

//go:noinline
func (cache *Cache) touch(i int) {
	cache.lock.Lock()                    // => main.Cache.lock
	atomic.AddInt64(&cache.counts[i], 1) // => main.Cache.counts[] maybe main.Cache.counts
	cache.hits.Add(1)                    // => main.Cache.hits
	cache.lock.Unlock()                  // => main.Cache.lock
}

//go:noinline
func scan(orders []Order) (sum int64) {
	for i := range orders {
		sum += orders[i].price // => main.Order.price
	}
	return
}

//go:noinline
func add(values []int32) (sum int32) {
	for _, value := range values { // => values[]
		sum += value
	}
	return
}

//go:noinline
func column(grid [][]float64, column int) (sum float64) {
	for row := range grid {
		sum += grid[row][column] // => grid[][] maybe grid[] ([]float64 header)
	}
	return
}

//go:noinline
func walk(link *Link) (sum int64) {
	for ; link != nil; link = link.next { // => main.Link.next
		sum += link.weight // => main.Link.weight
	}
	return
}

func main() {
	counts := make([]int64, 2)
	orders := make([]Order, 2)
	caches := make([]Cache, 2)
	var totals [2]int64
	var group sync.WaitGroup
	for i := 0; i < 2; i++ {
		group.Add(1)
		go func(me int) {
			for round := 0; round < 100; round++ {
				atomic.AddInt64(&counts[me], 1) // => counts[]
				atomic.AddInt64(&totals[me], 1) // => totals[]
				orders[me].price++              // => main.Order.price
				caches[me].lock.Lock()          // => main.Cache.lock
				caches[me].lock.Unlock()        // => main.Cache.lock
			}
			group.Done()
		}(i)
	}
	group.Wait()
	caches[0].touch(int(scan(orders) + int64(add(nil)) + int64(column(nil, 0)) + walk(nil)))
}
