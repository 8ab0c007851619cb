// After "=>" come the names that a line's instructions must have. Those after "maybe" may appear too.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define KEEP __attribute__((noinline, used))

struct cache { long size; pthread_mutex_t lock; pthread_rwlock_t readers; pthread_spinlock_t spin; };
struct worker { long rounds; unsigned buckets[13]; };
struct point { float x, y, z, mass; };
struct matrix { long width; double *cells; };

__attribute__((used)) long *totals;

KEEP void escape(volatile void *pointer) { __asm__ volatile("" : : "r"(pointer) : "memory"); }

KEEP void *behind_global(void *me) {
    __atomic_fetch_add(&totals[(long)me], 1, __ATOMIC_RELAXED); // => totals[]
    return 0;
}

KEEP void through_alias(long *counts, int me) {
    long *mine = &counts[me];
    for (int i = 0; i < 100; i++) {
        escape(0);
        ++*mine; // => counts[]
    }
}

KEEP long advanced(const long *values, long count) {
    long sum = 0;
    for (const long *next = values; next < values + count; next++)
        sum += *next; // => values[]
    return sum;
}

KEEP void vectorised(float *restrict out, const float *restrict in, int count) {
    for (int i = 0; i < count; i++)
        out[i] += in[i]; // => out[]; in[]
}

KEEP void by_column(double (*grid)[100], int rows) {
    for (int column = 0; column < 100; column++)
        for (int row = 0; row < rows; row++)
            grid[row][column] *= 3; // => grid[][]
}

KEEP void by_pointers(double **rows, int count) {
    for (int column = 0; column < count; column++)
        for (int row = 0; row < count; row++)
            rows[row][column] *= 3; // => rows[][] maybe rows[]
}

KEEP double flat(struct matrix *matrix, long column) {
    double sum = 0;
    for (long row = 0; row < matrix->width; row++)
        sum += matrix->cells[row * matrix->width + column]; // => matrix.cells[] maybe matrix.cells; matrix.width
    return sum;
}

KEEP float every_nth(struct point *points, long first, long step, long count) {
    float sum = 0;
    for (long i = first; i < count; i += step)
        sum += points[i].mass; // => point.mass
    return sum;
}

// The optimiser may pass `matrix->cells` in place of `matrix`.
__attribute__((noinline)) static double promoted(const struct matrix *matrix, long i) {
    return matrix->cells[i]; // => matrix.cells[] maybe matrix.cells
}

KEEP double calls_promoted(struct matrix *matrix, long i) { return promoted(matrix, i) + 1; }

KEEP void either(long *left, long *right, int which, long i) {
    long *chosen = right;
    if (which & 1) escape(chosen = left);
    for (int round = 0; round < which; round++) {
        escape(0);
        chosen[i]++; // => chosen[]
    }
}

KEEP void local(int i) {
    long seen[16];
    escape(seen);
    seen[i]++; // => seen[]
    escape(seen);
}

KEEP void local_of_any_length(int count, int i) {
    long seen[count];
    escape(seen);
    seen[i]++; // => seen[]
    escape(seen);
}

KEEP void locks(struct cache *cache, pthread_mutex_t *stripes, int i) {
    pthread_mutex_lock(&cache->lock); // => cache.lock
    pthread_rwlock_rdlock(&cache->readers); // => cache.readers
    pthread_spin_lock(&cache->spin); // => cache.spin
    pthread_mutex_lock(&stripes[i]); // => stripes[]
    escape(0);
}

static void *on_main_stack(void *argument) {
    volatile long *mine = argument;
    ++*mine; // => hits[]
    return 0;
}

static void *on_heap(void *argument) {
    atomic_fetch_add((atomic_int *)argument, 1); // => misses[]
    return 0;
}

static void *given_two(void *argument) {
    volatile long *own = argument;
    ++*own; // => *own
    return 0;
}

KEEP void start(atomic_int *misses, int count) {
    long hits[2] = {0}, first = 0, second = 0;
    pthread_t thread;
    for (int i = 0; i < 2; i++) pthread_create(&thread, 0, on_main_stack, &hits[i]);
    for (int i = 0; i < count; i++) pthread_create(&thread, 0, on_heap, misses + i);
    pthread_create(&thread, 0, given_two, &first);
    pthread_create(&thread, 0, given_two, &second);
    pthread_join(thread, 0);
}

int main(void) { return 0; }
