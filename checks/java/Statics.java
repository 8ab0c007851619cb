// False sharing between two static fields.
// With an argument, one thread counts in another class.
public class Statics {
    // Two ints in one word cannot lie in different lines, wherever the object is put.
    static volatile int sent, received;

    static class Apart { static volatile int received; }

    static void send() {
        for (int i = 0; i < 20_000; i++)
            sent++; // access
    }

    static void receive() {
        for (int i = 0; i < 20_000; i++)
            received++; // access
    }

    static void receiveApart() {
        for (int i = 0; i < 20_000; i++) Apart.received++;
    }

    public static void main(String[] arguments) throws Exception {
        Pair.run(Statics::send, arguments.length > 0 ? Statics::receiveApart : Statics::receive);
    }
}
