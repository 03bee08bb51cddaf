//! A guest's Firefox, and a web server for it on the test's own loopback address.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::thread::spawn;

use crate::exec_shell::HOST;

/// A guest's command. Emulated, Firefox's whole start takes longer than any one step may.
pub const UNTIL_FIREFOX_RUNS: &str = "until grep -qs WebExtensions /proc/*/comm; do sleep 30; done";

/// Answers every request with an empty page of that colour. Returns as [`serve`] does.
pub fn serve_colour([red, green, blue]: [u8; 3]) -> (String, Receiver<String>) {
    let body = format!("<body bgcolor=#{red:02x}{green:02x}{blue:02x}>");
    serve(&format!("HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{body}"))
}

/// Answers every request with `response`. Returns the address at which a guest finds it, and each request's headers.
#[expect(clippy::unwrap_used, reason = "a test helper")]
pub fn serve(response: &str) -> (String, Receiver<String>) {
    let response = response.to_owned();
    let (server, (visited, visits)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let address = format!("http://{HOST}:{}/", server.local_addr().unwrap().port());
    spawn(move || {
        for mut client in server.incoming().flatten() {
            let (visited, response) = (visited.clone(), response.clone());
            // A browser also opens connections on which it sends nothing.
            spawn(move || {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let request = lines.take_while(|line| !line.is_empty()).collect();
                let _gone = (visited.send(request), client.write_all(response.as_bytes()));
            });
        }
    });
    (address, visits)
}
