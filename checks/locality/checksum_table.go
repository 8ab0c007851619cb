// Each lookup depends on the one before, but the table has only 1 KiB.
package main

var table [256]uint32

//go:noinline
func checksum(data []byte, sum uint32) uint32 {
	for _, value := range data {
		sum = table[byte(sum)^value] ^ sum>>8
	}
	return sum
}

func main() {
	for i := range table {
		table[i] = uint32(i) * 2246822519
	}
	data, sum := make([]byte, 20_000), uint32(1)
	for pass := 0; pass < 10_000; pass++ {
		sum = checksum(data, sum)
	}
}
