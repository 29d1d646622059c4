//! A round trip over a mapped file. The echo is a thread here, and can as well be a process.

use dataflag::{Options, Side};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::temp_dir().join(format!("round-trip-{}", std::process::id()));

    let echo_path = path.clone();
    let echo = std::thread::spawn(move || {
        let (mut tx, mut rx) = Options::new().open(echo_path, Side::B)?;
        tx.send(&rx.recv_vec()?)
    });

    let (mut tx, mut rx) = Options::new().open(&path, Side::A)?;
    tx.send(b"hello")?;
    println!("{} came back", String::from_utf8(rx.recv_vec()?)?);

    echo.join().expect("the echo does not panic")?;
    Ok(std::fs::remove_file(path)?)
}
