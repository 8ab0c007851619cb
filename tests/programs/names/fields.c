// After "=>" come the fields that a line's instructions touch. "nothing" means that no name would be sure.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define KEEP __attribute__((noinline, used))

struct tally { long hits, misses; };
typedef struct { int id; struct tally tally; char note[8]; } row_t;
struct link { struct link *next; long value; };
struct entry { long key; struct link link; };
struct packet { long length; long words[]; };
struct left { long x, y; };
struct right { long p, q; };
struct book {
    long first, second;
    long cells[16];
    row_t rows[4];
    int grid[3][5];
    long *counts;
    struct tally *spare;
    struct link *head;
    atomic_long ticket;
    pthread_mutex_t lock;
};
struct odd {
    char tag;
    union { int narrow; long wide; } either;
    struct { short inner; union { int one; float other; }; };
    unsigned ready : 1, done : 1, : 6, level : 8;
};

row_t table[8];
struct book shelf;
__attribute__((used)) struct book *current;
struct odd odd;
long plain;

KEEP void escape(volatile void *pointer) { __asm__ volatile("" : : "r"(pointer) : "memory"); }

KEEP long *local_static(void) {
    static struct tally calls;
    escape(&calls);
    return &calls.misses;
}

static inline __attribute__((always_inline)) void miss(struct tally *tally) {
    tally->misses++; // => tally.misses or book.rows[2].tally.misses
}

KEEP void inlined(struct book *book) {
    miss(&book->rows[2].tally); // the call
}

KEEP void indexed(struct book *book, long i, int j) {
    book->cells[i]++; // => book.cells[]
    escape(book);
    book->rows[j].tally.misses++; // => book.rows[].tally.misses
    escape(book);
    book->grid[i][j]++; // => book.grid[][]
}

KEEP void loaded(struct book *book, unsigned i) {
    book->counts[i]++; // => book.counts book.counts[]
    escape(book);
    book->spare[i & 7].misses++; // => book.spare tally.misses
    escape(book);
    current->second++; // => current book.second
}

KEEP void walk(struct link *link) {
    for (; link; link = link->next)
        link->value++; // => link.value
}

KEEP void stride(volatile row_t *rows, int count) {
    for (int i = 0; i < count; i++)
        rows[i].tally.hits += i; // => row_t.tally.hits
}

KEEP void odd_size(struct entry *entries, int i) {
    entries[i].link.value++; // => entry.link.value
}

KEEP void flexible(struct packet *packet, long i) {
    packet->words[i]++; // => packet.words[]
}

KEEP void *thread(void *argument) {
    struct tally *mine = argument;
    for (int i = 0; i < 1000; i++) {
        escape(0);
        mine->misses++; // => tally.misses
    }
    return 0;
}

KEEP void untyped(void *argument) {
    ((struct tally *)argument)->misses++; // => nothing
}

KEEP void branches(void *data, int kind) {
    if (kind) {
        struct left *left = data;
        left->x++; // => left.x
        escape(left);
    } else {
        struct right *right = data;
        right->q += 3; // => right.q
    }
}

KEEP void container(struct link *link) {
    struct entry *entry = (void *)((char *)link - sizeof(long));
    entry->key++; // => entry.key
}

KEEP void second(struct tally *tallies) {
    tallies[1].misses++; // => tally.misses
}

KEEP void on_stack(void) {
    volatile struct tally mine;
    escape(&mine);
    mine.misses++; // => tally.misses
    escape(&mine);
}

KEEP void cases(struct book *book, int kind) {
    switch (kind) {
    case 0: book->first++; break; // => book.first
    case 1: book->second--; break; // => book.second
    case 2: escape(0); book->cells[2] = 1; break; // => book.cells[2]
    case 3: book->cells[7] ^= 4; break; // => book.cells[7]
    case 4: book->cells[9] *= 7; break; // => book.cells[9]
    case 5: book->cells[11] |= 9; break; // => book.cells[11]
    }
}

KEEP void locked(struct book *book) {
    pthread_mutex_lock(&book->lock); // => book.lock
    atomic_fetch_add(&book->ticket, 1); // => book.ticket
    escape(book);
}

int main(void) { return 0; }
