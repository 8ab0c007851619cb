// An entry is one line long, but a header of 24 bytes comes before the first. With an argument, the header is a line.
package main

import "os"

type Entry struct {
	Debit  int64
	Memo   [48]byte
	Credit int64
}

const count = 1 << 20

type Ledger struct {
	Header  [24]byte
	Entries [count]Entry
}

type AlignedLedger struct {
	Header  [64]byte
	Entries [count]Entry
}

//go:noinline
func audit(entries []Entry, probes int) (balance int64) {
	state := uint64(1)
	for i := range entries {
		entries[i].Debit = 1
	}
	for ; probes > 0; probes-- {
		state = state*2862933555777941757 + 3037000493
		entry := &entries[state>>44]
		balance += entry.Credit - entry.Debit
	}
	return
}

func main() {
	if len(os.Args) > 1 {
		audit(new(AlignedLedger).Entries[:], 30_000_000)
	} else {
		audit(new(Ledger).Entries[:], 30_000_000)
	}
}
