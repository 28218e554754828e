//! DNS messages on a TCP connection, each after its length.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub(super) async fn read(stream: &mut TcpStream, most: u16) -> io::Result<Vec<u8>> {
    let length = stream.read_u16().await?;
    if length > most {
        return Err(io::Error::other(format!("a message of {length} bytes is over the limit of {most}")));
    }
    let mut message = vec![0; length.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub(super) async fn write(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}
