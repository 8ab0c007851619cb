// The inner loop of a product goes down a column of `right`. The matrices' size is known only when the program runs.
#include <vector>

[[gnu::noinline]] static void multiply(const float *left, const float *right, float *product, long side, long rows) {
    for (long row = 0; row < rows; row++) {
#ifdef FIXED
        for (long step = 0; step < side; step++)
            for (long column = 0; column < side; column++)
                product[row * side + column] += left[row * side + step] * right[step * side + column];
#else
        for (long column = 0; column < side; column++) {
            float sum = 0;
            for (long step = 0; step < side; step++) sum += left[row * side + step] * right[step * side + column];
            product[row * side + column] = sum;
        }
#endif
    }
}

int main(int count, char **) {
    long side = 2999 + count, rows = 15 + count;
    std::vector<float> left(rows * side, 1), right(side * side, 2), product(rows * side);
    multiply(left.data(), right.data(), product.data(), side, rows);
    return product[side] < 0;
}
