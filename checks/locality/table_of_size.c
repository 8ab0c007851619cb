// Reads a table of as many KiB as its first argument says: at random or, with a second argument, in order.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

__attribute__((noinline)) static uint64_t probe(const uint64_t *table, uint64_t count, uint64_t state) {
    uint64_t sum = 0;
    for (int lookup = 0; lookup < 1000000; lookup++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        sum += table[((state >> 32) + sum) % count];
    }
    return sum;
}

__attribute__((noinline)) static uint64_t scan(const uint64_t *table, uint64_t count, uint64_t mask) {
    uint64_t sum = 0;
    for (uint64_t done = 0; done < 1000000; done += count)
        for (uint64_t index = 0; index < count; index++) sum += table[index] ^ mask;
    return sum;
}

int main(int count, char **words) {
    uint64_t bytes = strtoul(words[1], NULL, 10) << 10, sum = 0;
    uint64_t *table = memset(malloc(bytes), 1, bytes);
    for (clock_t start = clock(), round = 0; clock() - start < CLOCKS_PER_SEC * 2 / 5; round++)
        sum += (count > 2 ? scan : probe)(table, bytes / 8, round);
    return sum == 1;
}
