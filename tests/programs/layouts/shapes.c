// Structs whose declarations the tests write again. Each is replaced between its `begin` and `end` lines.
#include <complex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

enum colour { RED, GREEN };
typedef void (*callback)(int);
typedef float lanes __attribute__((vector_size(16)));
typedef long wide __attribute__((aligned(32)));

// begin spelled
struct spelled {
    char tag;
    const char *const names[3];
    volatile unsigned long long ticks;
    _Atomic int refs;
    atomic_uint posted;
    int (*compare)(const void *, const void *);
    void (*handlers[2])(void);
    short (*rows)[7];
    char *restrict cursor;
    struct spelled *_Atomic next;
    callback done;
    uint8_t grid[3][5];
    enum colour colour;
    pthread_mutex_t lock;
    long double precise;
    float complex wave;
    lanes vector;
    wide aligned_by_type;
    _Alignas(16) char aligned_here;
    int (*log)(const char *, ...);
};
// end

// begin bits
typedef struct bits {
    unsigned ready : 1;
    unsigned kind : 5;
    char letter;
    unsigned long count : 40;
    unsigned short spill : 9;
    int last;
} bits_t;
// end

// begin nested
typedef struct {
    int id;
    union {
        long number;
        char text[12];
    };
    struct {
        short x, y;
    } points[3];
    char mark;
} nested_t;
// end

// begin flexible
struct flexible {
    int length;
    char flag;
    long owner;
    short items[];
};
// end

struct __attribute__((packed)) packed {
    char tag;
    long value;
};

struct gapped {
    unsigned low : 3;
    unsigned : 0;
    unsigned high : 3;
};

struct defines_another {
    struct inner { int a; } first;
    long second;
};

struct {
    struct spelled spelled;
    bits_t bits;
    nested_t nested;
    struct {
        // begin nameless
        long put;
        int taken;
        // end
    } nameless;
    struct packed packed;
    struct gapped gapped;
    struct defines_another defines_another;
    // more
    struct flexible flexible;
} all;

int main(void) { return all.bits.last; }
