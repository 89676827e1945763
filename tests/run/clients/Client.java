import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Calls each URL with both of Java's clients. */
public class Client {
    public static void main(String[] urls) throws Exception {
        for (String url : urls) {
            var request = HttpRequest.newBuilder(URI.create(url)).build();
            HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
            URI.create(url).toURL().openStream().readAllBytes();
        }
    }
}
