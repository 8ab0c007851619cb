// Each search follows Left and Right down a large tree. With an argument, the keys index a slice.
package main

import (
	"os"
	"runtime/debug"
)

type Node struct {
	Key         uint32
	Left, Right *Node
}

const keys = 1 << 20

func build(from, to uint32) *Node {
	if from == to {
		return nil
	}
	middle := (from + to) / 2
	return &Node{middle, build(from, middle), build(middle+1, to)}
}

//go:noinline
func (node *Node) has(key uint32) bool {
	for node != nil && node.Key != key {
		if key < node.Key {
			node = node.Left
		} else {
			node = node.Right
		}
	}
	return node != nil
}

func main() {
	debug.SetGCPercent(-1)
	root, present, key := build(0, keys), make([]bool, keys), uint32(1)
	for search := 0; search < 1_000_000; search++ {
		key = key*1103515245 + 12345
		if len(os.Args) > 1 {
			present[key>>12] = true
		} else {
			root.has(key >> 12)
		}
	}
}
