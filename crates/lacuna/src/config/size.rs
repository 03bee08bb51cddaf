//! Amounts of memory and of disk space.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;

/// An amount of memory, in whole MiB. Every unit is binary, and a bare number is MiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DataSize {
    pub mib: u64,
}

impl DataSize {
    pub const fn from_bytes(bytes: u64) -> Self {
        Self { mib: bytes / MIB }
    }

    pub const fn bytes(self) -> u64 {
        self.mib.saturating_mul(MIB)
    }
}

impl FromStr for DataSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a size such as 512M, 2G or 1.5GiB";
        let text = text.trim().to_ascii_lowercase();
        let number = text.trim_end_matches(char::is_alphabetic);
        let shift = match &text[number.len()..] {
            "k" | "kb" | "kib" => 10,
            "" | "m" | "mb" | "mib" => 20,
            "g" | "gb" | "gib" => 30,
            "t" | "tb" | "tib" => 40,
            _ => return Err(EXPECTED),
        };
        let (whole, fraction) =
            number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
        let digits: u64 = format!("{whole}{fraction}").parse().map_err(|_| EXPECTED)?;
        let scale =
            u32::try_from(fraction.len()).ok().and_then(|places| 10_u64.checked_pow(places));
        let mib = (u128::from(digits) << shift)
            .div_ceil(u128::from(scale.ok_or(EXPECTED)?) * u128::from(MIB));
        Ok(Self { mib: mib.try_into().map_err(|_| EXPECTED)? })
    }
}

impl fmt::Display for DataSize {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.mib {
            mib @ 1.. if mib % 1024 == 0 => write!(formatter, "{} GiB", mib / 1024),
            mib => write!(formatter, "{mib} MiB"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_write_them() {
        let cases = [
            ("512", 512),
            ("512m", 512),
            ("2G", 2048),
            ("2GB", 2048),
            ("1.5GiB", 1536),
            (" 2 gb\r", 2048),
            (".5g", 512),
            ("1025k", 2),
            ("1T", 1 << 20),
        ];
        for (text, mib) in cases {
            assert_eq!(text.parse(), Ok(DataSize { mib }), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "",
            "G",
            "-1",
            "1,5G",
            "1.2.3",
            "2X",
            "1e3",
            "2 G B",
            "99999999999999999999",
            "9999999999999999999T",
        ] {
            assert!(text.parse::<DataSize>().is_err(), "{text}");
        }
    }
}
