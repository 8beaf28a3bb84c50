//! Where an upstream listens.

use std::fmt;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::str::FromStr;

use hyper::Uri;
use hyper::http::uri::Authority;

#[derive(Clone, Debug, PartialEq)]
pub struct Address(pub(super) Authority);

/// No error quotes the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("expected a URL such as http://127.0.0.1:4096")]
    NotAUrl,
    #[error("https is not supported. Reach the server through a tunnel, such as `ssh -L`")]
    Https,
    #[error("give the password as upstream_password, not in the URL")]
    HasPassword,
    #[error("the URL may have no path or query")]
    HasPath,
    #[error("the port is not from 1 to 65535")]
    BadPort,
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let url: Uri = text.trim().parse().map_err(|_| AddressError::NotAUrl)?;
        match url.scheme_str() {
            Some("http") | None => {}
            Some("https") => return Err(AddressError::Https),
            Some(_) => return Err(AddressError::NotAUrl),
        }
        let authority =
            url.authority().filter(|authority| !authority.host().is_empty()).ok_or(AddressError::NotAUrl)?;
        if authority.as_str().contains('@') {
            return Err(AddressError::HasPassword);
        }
        if !matches!(url.path(), "" | "/") || url.query().is_some() {
            return Err(AddressError::HasPath);
        }
        let has_port = authority.as_str() != authority.host();
        if has_port && authority.port_u16().is_none_or(|port| port == 0) {
            return Err(AddressError::BadPort);
        }
        Ok(Self(authority.clone()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}", self.0)
    }
}

impl Address {
    /// Whether a connection to it would arrive at `listener`.
    pub async fn leads_to(&self, listener: SocketAddr) -> bool {
        // Only an address of this machine can be bound.
        let is_own = |ip: IpAddr| UdpSocket::bind((ip, 0)).is_ok();
        let arrives = |ip: IpAddr| match listener.ip() {
            bound if bound.is_unspecified() => (bound.is_ipv6() || ip.is_ipv4()) && is_own(ip),
            bound => ip == bound || ip.is_unspecified() && bound.is_loopback(),
        };
        self.port() == listener.port() && self.resolve().await.into_iter().any(arrives)
    }

    /// A name that is the same for all spellings of a loopback address, and safe for a file.
    pub async fn key(&self) -> String {
        let host = if self.is_on_this_machine().await { "localhost" } else { self.0.host() };
        format!("{}-{}", host.to_ascii_lowercase(), self.port())
    }

    /// An address of this machine may still lead into a tunnel or a container.
    pub async fn is_on_this_machine(&self) -> bool {
        self.resolve().await.iter().any(|ip| UdpSocket::bind((*ip, 0)).is_ok())
    }

    fn port(&self) -> u16 {
        self.0.port_u16().unwrap_or(80)
    }

    async fn resolve(&self) -> Vec<IpAddr> {
        let found = tokio::net::lookup_host((self.0.host().trim_matches(['[', ']']), self.port())).await;
        found.into_iter().flatten().map(|address| address.ip()).collect()
    }
}
