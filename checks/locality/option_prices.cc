// It reads one member of each large struct, but the time goes to logarithms and powers.
#include <cmath>
#include <vector>

struct Option {
    double strike = 2;
    char terms[184] = {};
};

int main() {
    std::vector<Option> options(200'000);
    double total = 0;
    for (int day = 1; day <= 6; day++)
        for (const Option &option : options) {
            double price = option.strike;
            for (int step = 0; step < 10; step++) price = std::exp(std::log(price + day) * 0.7);
            total += price;
        }
    return total < 0;
}
