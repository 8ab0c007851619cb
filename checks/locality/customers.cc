// A customer that is picked at random is read through three getters, whose members lie on three lines.
#include <random>
#include <vector>

class alignas(64) Customer {
#ifdef FIXED
    int balance_ = 1, limit_ = 2, rating_ = 3;
    char name_[100], street_[100];
#else
    int balance_ = 1;
    char name_[100];
    int limit_ = 2;
    char street_[100];
    int rating_ = 3;
#endif

public:
    [[gnu::noinline]] int balance() const { return balance_; }
    [[gnu::noinline]] int limit() const { return limit_; }
    [[gnu::noinline]] int rating() const { return rating_; }
};

int main() {
    std::vector<Customer> customers(1 << 18);
    std::minstd_rand random;
    long credit = 0;
    for (long request = 0; request < 9'000'000; request++) {
        const Customer &customer = customers[random() % customers.size()];
        credit += (customer.limit() - customer.balance()) * customer.rating();
    }
    return credit == 1;
}
