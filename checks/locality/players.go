// A hit changes Health and Score of a player who is picked at random. With an argument, they are neighbours.
package main

import "os"

type Player struct {
	Health int64
	Name   [120]byte
	Score  int64
	Motto  [120]byte
}

type PackedPlayer struct {
	Health, Score int64
	Name, Motto   [120]byte
}

const count, hits = 1 << 18, 20_000_000

//go:noinline
func (player *Player) hit(damage int64) {
	player.Health -= damage
	player.Score++
}

//go:noinline
func (player *PackedPlayer) hit(damage int64) {
	player.Health -= damage
	player.Score++
}

func main() {
	players, packed, state := make([]Player, count), make([]PackedPlayer, count), uint32(1)
	for i := 0; i < hits; i++ {
		state ^= state << 13
		state ^= state >> 17
		state ^= state << 5
		if len(os.Args) > 1 {
			packed[state%count].hit(3)
		} else {
			players[state%count].hit(3)
		}
	}
}
