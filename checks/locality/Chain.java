// A walk follows `next` through objects that are linked in no order. With an argument, they are linked in order.
import java.util.Arrays;
import java.util.Collections;
import java.util.Random;

public class Chain {
    Chain next;
    long weight = 1;

    static long weigh(Chain link, int steps) {
        long total = 0;
        for (int step = 0; step < steps; step++, link = link.next) total += link.weight;
        return total;
    }

    public static void main(String[] arguments) {
        Chain[] links = new Chain[500_000];
        Arrays.setAll(links, index -> new Chain());
        if (arguments.length == 0) Collections.shuffle(Arrays.asList(links), new Random(1));
        for (int index = 0; index < links.length; index++) links[index].next = links[(index + 1) % links.length];
        for (int pass = 0; pass < 40; pass++) weigh(links[0], links.length);
    }
}
