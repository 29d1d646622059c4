//! One tokio thread serves three links, and sleeps while they are idle.
//!
//!     cargo run --example tokio_echo

use dataflag::{Error, Options, Receiver, Sender, Side, core::Error::Closed};

/// Sends every message back, until the peer closes. Returns how many there were.
async fn echo(mut tx: Sender, mut rx: Receiver) -> dataflag::Result<u64> {
    let mut buf = vec![0; rx.capacity()];
    loop {
        match rx.recv_async(&mut buf).await {
            Ok(len) => tx.send_async(&buf[..len]).await?,
            Err(Error::Link(Closed)) => return Ok(tx.sent()),
            Err(error) => return Err(error),
        }
    }
}

/// The other end, which is normally another process.
fn client(path: std::path::PathBuf) -> dataflag::Result<()> {
    let (mut tx, mut rx) = Options::new().open(path, Side::A)?;
    for word in ["one", "two", "three"] {
        std::thread::sleep(std::time::Duration::from_millis(50));
        tx.send(word.as_bytes())?;
        assert_eq!(rx.recv_vec()?, word.as_bytes());
    }
    tx.close()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let mut servers = tokio::task::JoinSet::new();
    for name in ["a", "b", "c"] {
        let path = folder.path().join(name);
        let peer = path.clone();
        std::thread::spawn(move || client(peer).expect("the client failed"));
        // Attaching blocks until the peer comes.
        let (tx, rx) = tokio::task::spawn_blocking(|| Options::new().open(path, Side::B)).await??;
        servers.spawn(echo(tx, rx));
    }
    for echoed in servers.join_all().await {
        println!("echoed {} messages", echoed?);
    }
    Ok(())
}
