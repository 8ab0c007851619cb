//! The address to listen on, as typed.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

const DEFAULT_PORT: u16 = 9890;

/// A port alone means loopback. As with other exporters, `:PORT` means every interface. No name is looked up.
pub fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_ascii_lowercase().replace("localhost", "127.0.0.1");
    let on_port = |host: Ipv4Addr, port: &str| Some(SocketAddr::new(host.into(), port.parse().ok()?));
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(&text);
    (text.parse().ok())
        .or_else(|| Some(SocketAddr::new(bare.parse::<IpAddr>().ok()?, DEFAULT_PORT)))
        .or_else(|| on_port(Ipv4Addr::LOCALHOST, &text))
        .or_else(|| on_port(Ipv4Addr::UNSPECIFIED, text.strip_prefix(':')?))
        .ok_or("give an IP address and a port up to 65535, as in 127.0.0.1:9890, [::1]:9890 or 9890")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_explicit_wish_leaves_loopback() {
        let read = |text| listen_address(text).map(|address| address.to_string()).unwrap_or_default();
        assert_eq!(["80", " LocalHost:80", "127.0.0.1:80"].map(read), ["127.0.0.1:80"; 3]);
        assert_eq!(["::1", "[::1]", "[::1]:9890"].map(read), ["[::1]:9890"; 3]);
        assert_eq!([":9890", "0.0.0.0"].map(read), ["0.0.0.0:9890"; 2]);
        assert_eq!(["", ":", "65536", "-1", "host:80", "http://127.0.0.1:80"].map(read), [""; 6]);
    }
}
