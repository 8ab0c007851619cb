// Three faults of layout, chosen by the argument: scattered fields, a scan of one field, and elements across two lines.
package main

import "os"

type Order struct {
	price    int64
	customer [72]byte
	quantity int64
	address  [80]byte
	state    int64
	note     [80]byte
}

type Span struct {
	first  int64
	middle [4]int64
	last   int64
}

const count = 1 << 19

var sink int64

//go:noinline
func visit(orders []Order) (sum int64) {
	for turn, pick := 0, uint32(1); turn < 15000000; turn++ {
		pick = pick*1664525 + 1013904223
		order := &orders[pick>>13]
		sum += order.price * 3
		sum += order.quantity ^ order.state
	}
	return sum
}

//go:noinline
func scan(orders []Order, limit int64) (sum int64) {
	for i := range orders {
		sum += orders[i].price ^ limit
	}
	return sum
}

//go:noinline
func span(spans []Span) (sum int64) {
	for turn, pick := 0, uint32(1); turn < 30000000; turn++ {
		pick = pick*1664525 + 1013904223
		own := &spans[pick>>12]
		sum += own.last - own.first
	}
	return sum
}

func main() {
	if os.Args[1] == "span" {
		spans := make([]Span, 2*count)
		for i := range spans {
			spans[i].first = 1
		}
		sink = span(spans)
		return
	}
	orders := make([]Order, count)
	for i := range orders {
		orders[i].price = 1
	}
	sink = int64(orders[0].note[0])
	if os.Args[1] == "visit" {
		sink += visit(orders)
	}
	for limit := int64(0); os.Args[1] == "scan" && limit < 150; limit++ {
		sink += scan(orders, limit)
	}
}
