// Lookups land anywhere in a large map. With an argument, the map fits in the cache.
package main

import "os"

//go:noinline
func forward(routes map[uint32]uint32, size, packets uint32) (hops uint32) {
	for packet := uint32(0); packet < packets; packet++ {
		hops += routes[packet*2654435761%size]
	}
	return
}

func main() {
	size := uint32(1_000_000)
	if len(os.Args) > 1 {
		size = 2000
	}
	routes := make(map[uint32]uint32, size)
	for route := uint32(0); route < size; route++ {
		routes[route] = 1
	}
	forward(routes, size, 5_000_000)
}
