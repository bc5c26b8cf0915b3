//! Points in time and spans, as they are stored and as users write them.

use std::{fmt, ops::Add, str::FromStr, time::Duration, time::SystemTime};

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A wall-clock time. JSON shows it as RFC 3339; binary formats keep the milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema), schema(as = Time, value_type = String, format = DateTime, description = "A time in RFC 3339."))]
pub struct UnixMillis(pub u64);

impl UnixMillis {
    /// Reads a time, or a duration such as `2h`, which stands for that long before `now`.
    pub fn from_time_or_age(text: &str, now: Self) -> Result<Self, String> {
        let ago = |span: Span| Self(now.0.saturating_sub(span.0.as_millis() as u64));
        text.parse().or_else(|cause| {
            text.parse()
                .map(ago)
                .map_err(|_| format!("{cause}, or a duration such as 2h"))
        })
    }

    pub fn seconds(self) -> u64 {
        self.0 / 1000
    }

    /// The time from `earlier` to `self`, or zero if the clock was set back in between.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for UnixMillis {
    fn from(time: SystemTime) -> Self {
        Self(0)
            + time
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default()
    }
}

impl Add<Duration> for UnixMillis {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(
            self.0
                .saturating_add(span.as_millis().try_into().unwrap_or(u64::MAX)),
        )
    }
}

impl fmt::Display for UnixMillis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let millis = i64::try_from(self.0).unwrap_or(i64::MAX);
        write!(
            f,
            "{:.3}",
            Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
        )
    }
}

impl FromStr for UnixMillis {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = parse_instant(text).ok_or(format!(
            "{text:?} is not a time such as 2027-01-02T10:00:00Z"
        ))?;
        Ok(Self(time.as_millisecond().try_into().unwrap_or(0)))
    }
}

impl Serialize for UnixMillis {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_u64(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for UnixMillis {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?
                .parse()
                .map_err(de::Error::custom)
        } else {
            u64::deserialize(deserializer).map(Self)
        }
    }
}

/// Reads RFC 3339, or `YYYY-MM-DD` as midnight UTC. A time of day without an offset is ambiguous, and gives `None`.
pub fn parse_instant(text: &str) -> Option<Timestamp> {
    if text.len() == "YYYY-MM-DD".len() {
        return Some(
            text.parse::<Date>()
                .ok()?
                .to_zoned_datetime(TimeZone::UTC)
                .ok()?
                .timestamp(),
        );
    }
    text.parse().ok()
}

/// A duration as users write it: `"500ms"`, `"5s"`, `"1h 30m"`, `"7d"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema), schema(as = Duration, value_type = String, pattern = "^([0-9]+(ms|s|m|h|d) ?)+$", examples("5s")))]
pub struct Span(pub Duration);

impl Span {
    /// Keeps every sum of a time and a span far from overflow.
    const LONGEST: Self = Self::days(36_500);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn days(days: u64) -> Self {
        Self::seconds(days * 24 * 60 * 60)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const UNITS: [(u128, &str); 4] = [
            (86_400_000, "d"),
            (3_600_000, "h"),
            (60_000, "m"),
            (1000, "s"),
        ];
        let millis = self.0.as_millis();
        // Up to two minutes reads better in seconds.
        let fits = |&&(size, unit): &&(u128, &str)| {
            millis.is_multiple_of(size) && (millis > 120_000 || unit == "s")
        };
        let (size, unit) = UNITS.iter().find(fits).unwrap_or(&(1, "ms"));
        write!(f, "{}{unit}", millis / size)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text.trim()).map(Self) {
            Ok(_) if !has_falling_units(text) => Err(format!(
                "{text:?} looks like several durations; give each by itself, with commas between them in a list"
            )),
            Ok(span) if span <= Self::LONGEST => Ok(span),
            Ok(_) => Err(format!("{text:?} is over 100 years")),
            Err(_) => Err(format!(
                "{text:?} is not a duration with a unit, such as \"500ms\", \"5s\" or \"7d\""
            )),
        }
    }
}

/// True of `1h 30m`. It is false of `1s 5s` and `30s 1m`, which are lists and would be read as sums.
fn has_falling_units(text: &str) -> bool {
    let units = text
        .split(|letter: char| !letter.is_alphabetic())
        .filter(|unit| !unit.is_empty());
    let lengths = units.filter_map(|unit| humantime::parse_duration(&format!("1{unit}")).ok());
    lengths.is_sorted_by(|earlier, later| earlier > later)
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl de::Visitor<'_> for Text {
            type Value = Span;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a duration with a unit, such as \"5s\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_shown_as_users_write_them() {
        for text in [
            "0s", "250ms", "1500ms", "5s", "60s", "120s", "5m", "36h", "7d",
        ] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_list_without_commas_is_not_read_as_a_sum() {
        for text in ["1s 5s", "30s 1m", "1s5s", "1m 1 sec 2s", "500ms 1s"] {
            assert!(
                text.parse::<Span>().unwrap_err().contains("several"),
                "{text}"
            );
        }
        assert_eq!("1h 30 min 5s".parse(), Ok(Span::seconds(5405)));
    }

    #[test]
    fn a_span_needs_a_unit() {
        assert!("5".parse::<Span>().unwrap_err().contains("unit"));
    }

    #[test]
    fn a_time_of_day_needs_an_offset() {
        assert_eq!("2027-01-02".parse(), Ok(UnixMillis(1_798_848_000_000)));
        assert_eq!(
            "2027-01-02T01:00:00+01:00".parse(),
            Ok(UnixMillis(1_798_848_000_000))
        );
        assert!("2027-01-02T01:00:00".parse::<UnixMillis>().is_err());
    }
}
