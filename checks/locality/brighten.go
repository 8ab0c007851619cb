// The inner loop goes down a column of an image that is stored by rows. With an argument, it goes along a row.
package main

import "os"

//go:noinline
func byColumns(pixels []uint32, width, height int) {
	for x := 0; x < width; x++ {
		for y := 0; y < height; y++ {
			pixels[y*width+x] += 3
		}
	}
}

//go:noinline
func byRows(pixels []uint32, width, height int) {
	for y := 0; y < height; y++ {
		for x := 0; x < width; x++ {
			pixels[y*width+x] += 3
		}
	}
}

func main() {
	const width, height = 3000, 4000
	pixels := make([]uint32, width*height)
	for pass := 0; pass < 8; pass++ {
		if len(os.Args) > 1 {
			byRows(pixels, width, height)
		} else {
			byColumns(pixels, width, height)
		}
	}
}
