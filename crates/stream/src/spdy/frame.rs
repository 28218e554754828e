//! SPDY/3.1's frames, as far as Kubernetes uses them.

use std::io;

use bytes::{Buf, BufMut, Bytes};
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::dictionary::dictionary;
use crate::invalid;
use crate::pipe::{PIECE_BYTES, Piece};

const MAX_CONTROL_BYTES: usize = 16 << 10;
/// Once inflated. Each stream keeps its headers, and real ones have under a hundred bytes.
const MAX_HEADER_BYTES: usize = 1 << 10;
const CONTROL: u32 = 1 << 31;
const VERSION: u32 = 3;
const FIN: u8 = 1;
const SYN_STREAM: u16 = 1;
const SYN_REPLY: u16 = 2;
const RST_STREAM: u16 = 3;
const PING: u16 = 6;
const HEADERS: u16 = 8;
const REFUSED_STREAM: u32 = 3;

/// Names are in lower case.
pub(crate) type Headers = Vec<(String, String)>;

/// All but a ping have a stream's number.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Frame {
    Open(u32, Headers),
    Accept(u32),
    Data(u32, Bytes),
    /// On the wire, a flag of the frame before or of an empty one.
    End(u32),
    Reset(u32),
    Ping(u32),
}

impl From<Piece> for Frame {
    fn from(piece: Piece) -> Self {
        match piece {
            Piece::Data(number, bytes) => Self::Data(number, bytes),
            Piece::End(number) => Self::End(number),
        }
    }
}

pub(super) struct Encoder(Compress);

impl Encoder {
    pub(super) fn new() -> io::Result<Self> {
        let mut zlib = Compress::new(Compression::none(), true);
        zlib.set_dictionary(&dictionary())?;
        Ok(Self(zlib))
    }

    pub(super) fn encode(&mut self, frame: &Frame, out: &mut Vec<u8>) -> io::Result<()> {
        let control = |kind| CONTROL | VERSION << 16 | u32::from(kind);
        let mut put = |first: u32, flags: u8, parts: &[&[u8]]| {
            out.put_u32(first);
            out.put_u32(u32::from(flags) << 24 | parts.iter().map(|part| part.len() as u32).sum::<u32>());
            parts.iter().for_each(|part| out.put_slice(part));
        };
        match frame {
            // The zeros are for a parent stream, a priority and a slot.
            Frame::Open(number, headers) => {
                put(control(SYN_STREAM), 0, &[&number.to_be_bytes(), &[0; 6], &self.deflate(headers)?]);
            }
            Frame::Accept(number) => put(control(SYN_REPLY), 0, &[&number.to_be_bytes(), &self.deflate(&[])?]),
            Frame::Data(number, bytes) => put(*number, 0, &[bytes]),
            Frame::End(number) => put(*number, FIN, &[]),
            Frame::Reset(number) => {
                put(control(RST_STREAM), 0, &[&number.to_be_bytes(), &REFUSED_STREAM.to_be_bytes()])
            }
            Frame::Ping(id) => put(control(PING), 0, &[&id.to_be_bytes()]),
        }
        Ok(())
    }

    fn deflate(&mut self, headers: &[(String, String)]) -> io::Result<Vec<u8>> {
        let mut plain = Vec::from((headers.len() as u32).to_be_bytes());
        for text in headers.iter().flat_map(|(name, value)| [name, value]) {
            plain.put_u32(text.len() as u32);
            plain.put_slice(text.as_bytes());
        }
        let mut packed = Vec::with_capacity(plain.len() + 64);
        self.0.compress_vec(&plain, &mut packed, FlushCompress::Sync)?;
        Ok(packed)
    }
}

pub(super) struct Decoder<R> {
    input: R,
    zlib: Decompress,
    /// The stream of the frame that is being read, and how much of its data is to come.
    current: (u32, usize),
    /// Whether that frame ends its stream.
    is_last: bool,
}

impl<R: AsyncRead + Unpin> Decoder<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, zlib: Decompress::new(true), current: (0, 0), is_last: false }
    }

    /// A large data frame comes as several. `None` if the connection ends between frames.
    pub(super) async fn next(&mut self) -> io::Result<Option<Frame>> {
        loop {
            let (number, left) = self.current;
            if left > 0 {
                let piece = self.take(left.min(PIECE_BYTES)).await?;
                self.current.1 -= piece.len();
                return Ok(Some(Frame::Data(number, piece)));
            }
            if std::mem::take(&mut self.is_last) {
                return Ok(Some(Frame::End(number)));
            }
            let first = match self.input.read_u32().await {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                first => first?,
            };
            let second = self.input.read_u32().await?;
            let (is_last, length) = ((second >> 24) as u8 & FIN != 0, (second & 0xff_ffff) as usize);
            if first & CONTROL == 0 {
                (self.current, self.is_last) = ((first, length), is_last);
            } else if (first & !CONTROL) >> 16 != VERSION {
                return Err(invalid("a frame is not of SPDY's version 3"));
            } else if length > MAX_CONTROL_BYTES {
                return Err(invalid(format!("a control frame is over the limit of {MAX_CONTROL_BYTES} bytes")));
            } else {
                let body = self.take(length).await?;
                if let Some(frame) = self.control(first as u16, is_last, body)? {
                    return Ok(Some(frame));
                }
            }
        }
    }

    async fn take(&mut self, count: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; count];
        self.input.read_exact(&mut bytes).await?;
        Ok(bytes.into())
    }

    /// `None` for settings, windows and farewells, which change nothing here.
    fn control(&mut self, kind: u16, is_last: bool, mut body: Bytes) -> io::Result<Option<Frame>> {
        let id = body.try_get_u32()?;
        let number = id & !CONTROL;
        let frame = match kind {
            SYN_STREAM => Some(Frame::Open(number, self.inflate(body.get(6..).unwrap_or_default())?)),
            // Headers are one zlib stream, so those that nobody reads must be inflated too.
            SYN_REPLY => self.inflate(&body).map(|_| Some(Frame::Accept(number)))?,
            HEADERS => self.inflate(&body).map(|_| None)?,
            RST_STREAM => return Ok(Some(Frame::Reset(number))),
            PING => return Ok(Some(Frame::Ping(id))),
            _ => return Ok(None),
        };
        (self.current, self.is_last) = ((number, 0), is_last);
        Ok(frame)
    }

    fn inflate(&mut self, packed: &[u8]) -> io::Result<Headers> {
        let (mut plain, before) = (Vec::with_capacity(MAX_HEADER_BYTES), self.zlib.total_in());
        if let Err(error) = self.zlib.decompress_vec(packed, &mut plain, FlushDecompress::Sync) {
            error.needs_dictionary().ok_or(error)?;
            self.zlib.set_dictionary(&dictionary())?;
            let rest = packed.get((self.zlib.total_in() - before) as usize..).unwrap_or_default();
            self.zlib.decompress_vec(rest, &mut plain, FlushDecompress::Sync)?;
        }
        if plain.len() >= MAX_HEADER_BYTES {
            return Err(invalid(format!("a stream's headers are over the limit of {MAX_HEADER_BYTES} bytes")));
        }
        let mut rest = &plain[..];
        let count = rest.try_get_u32()?;
        let mut text = || {
            let length = rest.try_get_u32()? as usize;
            let bytes = rest.split_off(..length).ok_or_else(|| invalid("a header is cut short"))?;
            io::Result::Ok(String::from_utf8_lossy(bytes).into_owned())
        };
        (0..count).map(|_| Ok((text()?.to_ascii_lowercase(), text()?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn decode(bytes: &[u8]) -> io::Result<Vec<Frame>> {
        let (mut decoder, mut frames) = (Decoder::new(bytes), Vec::new());
        while let Some(frame) = decoder.next().await? {
            frames.push(frame);
        }
        Ok(frames)
    }

    fn encode(frames: &[Frame]) -> Vec<u8> {
        let (mut encoder, mut bytes) = (Encoder::new().unwrap(), Vec::new());
        frames.iter().for_each(|frame| encoder.encode(frame, &mut bytes).unwrap());
        bytes
    }

    fn random_frames(random: &mut fastrand::Rng) -> Vec<Frame> {
        let mut frame = || {
            let number = random.u32(..CONTROL);
            let mut word = || String::from_iter((0..random.usize(..9)).map(|_| random.lowercase()));
            let headers = vec![(word(), word()), (word(), word())];
            let data = Vec::from_iter((0..random.usize(1..50)).map(|_| random.u8(..)));
            let with_content = [Frame::Open(number, headers), Frame::Data(number, data.into())];
            let bare = [Frame::Accept, Frame::End, Frame::Reset, Frame::Ping].map(|kind| kind(number));
            random.choice([&with_content[..], &bare].concat()).unwrap()
        };
        (0..8).map(|_| frame()).collect()
    }

    #[test]
    fn the_dictionary_has_the_checksum_that_peers_ask_for() {
        assert_eq!(Compress::new(Compression::none(), true).set_dictionary(&dictionary()).unwrap(), 0xe3c6_a7c2);
    }

    #[tokio::test]
    async fn frames_come_back_as_they_were_sent_and_damage_is_survived() {
        let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..300 {
            let frames = random_frames(&mut random);
            let mut bytes = encode(&frames);
            assert_eq!(decode(&bytes).await.unwrap(), frames);
            let at = random.usize(..bytes.len());
            bytes[at] ^= random.u8(1..);
            refused += usize::from(decode(&bytes).await.is_err());
        }
        assert!(refused > 30, "{refused}");
    }

    #[tokio::test]
    async fn a_large_last_frame_comes_in_pieces_and_then_ends_its_stream() {
        let mut bytes = encode(&[Frame::Data(1, vec![7; PIECE_BYTES + 1].into())]);
        bytes[4] = FIN;
        let expected = [Frame::Data(1, vec![7; PIECE_BYTES].into()), Frame::Data(1, vec![7].into()), Frame::End(1)];
        assert_eq!(decode(&bytes).await.unwrap(), expected);
    }

    #[tokio::test]
    async fn headers_that_inflate_past_the_limit_are_refused() {
        let (mut encoder, mut bytes) = (Encoder(Compress::new(Compression::best(), true)), Vec::new());
        encoder.encode(&Frame::Open(1, vec![("a".into(), "b".repeat(1 << 20))]), &mut bytes).unwrap();
        assert!(bytes.len() < MAX_CONTROL_BYTES);
        assert!(decode(&bytes).await.unwrap_err().to_string().contains("headers are over the limit"));
    }
}
