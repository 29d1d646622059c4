//! Where the ends of a link, or the ranks of a group, meet.

use crate::{Error, Result, hash::stable_hash};
use std::net::{SocketAddr, ToSocketAddrs};
use std::{env, fmt, str::FromStr};

/// The host and port at which side `b`, or rank 0, listens for the others.
///
/// ```
/// use dataflag::window::net::Address;
///
/// let address = "node0:7400".parse::<Address>()?.provider("verbs").secret("job 17");
/// assert_eq!(address.to_string(), "node0:7400");
/// assert_eq!(Address::new("::1", 7400).to_string(), "[::1]:7400");
/// # Ok::<(), dataflag::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct Address {
    host: String,
    pub(super) port: u16,
    pub(super) provider: Option<String>,
    secret: Option<u64>,
    own_host: Option<String>,
}

impl Address {
    /// The address of `host`, which is a name or an IP address.
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self { host: host.into(), port, provider: None, secret: None, own_host: None }
    }

    /// Names libfabric's provider, such as `tcp`, `verbs`, `efa` or `cxi`. By default it is the
    /// first that libfabric offers.
    pub fn provider(self, name: impl Into<String>) -> Self {
        Self { provider: Some(name.into()), ..self }
    }

    /// Admits only those that give the same `secret`. By default it is `$DATAFLAG_SECRET`, or empty.
    ///
    /// It keeps other jobs out. It does not stop someone who can watch the network.
    pub fn secret(self, secret: impl AsRef<[u8]>) -> Self {
        Self { secret: Some(stable_hash(secret.as_ref())), ..self }
    }

    /// Has this rank share memory only with ranks that give the same `name`, as if the others were
    /// on other hosts. By default it is `$DATAFLAG_HOST`, or empty.
    pub fn host_label(self, name: impl Into<String>) -> Self {
        Self { own_host: Some(name.into()), ..self }
    }

    pub(super) fn own_host(&self) -> String {
        self.own_host.clone().or_else(|| env::var("DATAFLAG_HOST").ok()).unwrap_or_default()
    }

    /// Another address for the same job, on the same provider.
    pub(crate) fn moved_to(&self, address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port(), ..self.clone() }
    }

    /// What stands for the secret, and for the name of the `job`, at the meeting.
    pub(super) fn token(&self, job: u64) -> String {
        let from_env = || env::var_os("DATAFLAG_SECRET").unwrap_or_default();
        let secret = self.secret.unwrap_or_else(|| stable_hash(from_env().as_encoded_bytes()));
        format!("{secret:016x}{job:016x}")
    }

    pub(super) fn resolve(&self) -> Result<Vec<SocketAddr>> {
        let found = (&*self.host, self.port).to_socket_addrs();
        Ok(found.map_err(Error::io(format!("cannot look up {}", self.host)))?.collect())
    }
}

impl FromStr for Address {
    type Err = Error;

    /// Reads `HOST:PORT`, where an IPv6 address stands in brackets.
    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (host, port) = text.rsplit_once(':')?;
            let port = port.parse().ok().filter(|&number| number != 0 && !port.starts_with('+'))?;
            let host = match host.strip_prefix('[') {
                Some(rest) => rest.strip_suffix(']')?,
                None => Some(host).filter(|host| !host.contains(':'))?,
            };
            let is_plain =
                |letter: char| letter.is_ascii_alphanumeric() || ".-_:%".contains(letter);
            (!host.is_empty() && host.chars().all(is_plain)).then(|| Self::new(host, port))
        };
        parse().ok_or_else(|| {
            Error::usage("expected HOST:PORT, with a port from 1 to 65535, such as 10.0.0.1:7400")
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Address({self}, provider {:?})", self.provider)
    }
}
