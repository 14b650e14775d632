//! A loopback port that stays a test's own while nothing listens on it.

use tokio::net::TcpSocket;

/// While it lives, the kernel gives the port to nobody who asks for a free one. So the clients of a
/// server that is down are refused, and never reach another test's server.
pub struct Port {
    /// Bound but not listening, which lets one listener with `SO_REUSEADDR` share the port.
    socket: TcpSocket,
    address: String,
}

impl Port {
    /// Takes a free port.
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self { address: socket.local_addr().unwrap().to_string(), socket }
    }

    /// Its number.
    pub fn number(&self) -> u16 {
        self.socket.local_addr().unwrap().port()
    }

    /// It as `127.0.0.1:PORT`.
    pub fn address(&self) -> &str {
        &self.address
    }
}
