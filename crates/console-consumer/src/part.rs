//! How a key or value is shown, chosen by the name of one of Kafka's deserializers.

use std::io::Write;

#[derive(Clone, Copy, Default)]
pub enum Part {
    #[default]
    AsItIs,
    Short,
    Integer,
    Long,
    Float,
    Double,
}

impl Part {
    pub const EXPECTED: &str = "Kafka's String, ByteArray, Short, Integer, Long, Float or Double deserializer";

    pub fn from_class(name: &str) -> Option<Self> {
        match name
            .to_lowercase()
            .trim_start_matches("org.apache.kafka.common.serialization.")
            .trim_end_matches("deserializer")
        {
            "string" | "bytearray" | "bytes" => Some(Self::AsItIs),
            "short" => Some(Self::Short),
            "integer" => Some(Self::Integer),
            "long" => Some(Self::Long),
            "float" => Some(Self::Float),
            "double" => Some(Self::Double),
            _ => None,
        }
    }

    pub fn write(self, output: &mut Vec<u8>, bytes: &[u8]) -> Result<(), String> {
        fn sized<const SIZE: usize>(bytes: &[u8]) -> Result<[u8; SIZE], String> {
            bytes.try_into().map_err(|_| format!("it has {} bytes, and the deserializer needs {SIZE}", bytes.len()))
        }
        let written = match self {
            Self::AsItIs => output.write_all(bytes),
            Self::Short => write!(output, "{}", i16::from_be_bytes(sized(bytes)?)),
            Self::Integer => write!(output, "{}", i32::from_be_bytes(sized(bytes)?)),
            Self::Long => write!(output, "{}", i64::from_be_bytes(sized(bytes)?)),
            Self::Float => write!(output, "{:?}", f32::from_be_bytes(sized(bytes)?)),
            Self::Double => write!(output, "{:?}", f64::from_be_bytes(sized(bytes)?)),
        };
        written.map_err(|error| error.to_string())
    }
}
