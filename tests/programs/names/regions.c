// After "=>" come the names that a line's instructions must have. Those after "maybe" may appear too.
int omp_get_thread_num(void);

__attribute__((noinline)) long count(double *sums, int rounds) {
    volatile long seen[8] = {0};
#pragma omp parallel
    {
        int me = omp_get_thread_num();
        for (int i = 0; i < rounds; i++) {
            seen[me] += i; // => seen[] maybe omp_data.seen; sums[]
            sums[me] *= 3; // => sums[] maybe omp_data.sums
        }
    }
    return seen[0];
}

int main(int arguments, char **_) { return count(0, arguments); }
