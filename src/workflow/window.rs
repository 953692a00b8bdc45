//! A maintenance window: days, hours and a time zone. This is the one module that knows time zones.

use std::fmt;
use std::str::FromStr;

use jiff::civil::{Date, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::{Fault, document};

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Gives the days and hours of the week in which work may begin.
/// Hours that end before they begin run over midnight, and belong to the day on which they begin.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Window {
    /// From Monday.
    days: [bool; 7],
    opens: Time,
    closes: Time,
    /// By name, so that a journal can be read on a machine whose rules lack it.
    zone: String,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Written {
    days: Option<super::definition::OneOrMany<String>>,
    hours: String,
    #[serde(alias = "timezone")]
    time_zone: String,
}

impl Default for Window {
    /// Always open.
    fn default() -> Self {
        Self { days: [true; 7], opens: Time::midnight(), closes: Time::midnight(), zone: "UTC".to_owned() }
    }
}

fn day(name: &str) -> Option<usize> {
    let name = name.trim().to_lowercase();
    DAYS.iter().position(|day| name.len() >= 2 && day.starts_with(&name))
}

/// `sat,sun`, `mon-fri` or `fri-mon`.
fn days(text: &str) -> Option<[bool; 7]> {
    let mut days = [false; 7];
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        (0..=(last + 7 - first) % 7).for_each(|after| days[(first + after) % 7] = true);
    }
    Some(days)
}

/// `22:00-06:00` or `9-17`.
fn hours(text: &str) -> Option<(Time, Time)> {
    let time = |text: &str| {
        let (hour, minute) = text.trim().split_once(':').unwrap_or((text.trim(), "0"));
        match (hour.parse().ok()?, minute.parse().ok()?) {
            (24, 0) => Some(Time::midnight()),
            (hour, minute) => Time::new(hour, minute, 0, 0).ok(),
        }
    };
    let (opens, closes) = text.split_once('-')?;
    Some((time(opens)?, time(closes)?))
}

impl TryFrom<Written> for Window {
    type Error = Fault;

    fn try_from(written: Written) -> Result<Self, Fault> {
        let mut window = Self::default();
        if let Some(text) = written.days.map(|days| days.0.join(",")) {
            let wrong = || Fault::new(format!("`{text}` are not days; write them as `sat,sun` or `mon-fri`"));
            window.days = days(&text).ok_or_else(wrong)?;
        }
        if !written.hours.is_empty() {
            let wrong = || Fault::new(format!("`{}` are not hours; write them as `22:00-06:00`", written.hours));
            (window.opens, window.closes) = hours(&written.hours).ok_or_else(wrong)?;
        }
        if !written.time_zone.is_empty() {
            window.zone = written.time_zone;
        }
        Ok(window)
    }
}

impl FromStr for Window {
    type Err = Fault;

    /// `sat,sun 22:00-06:00 Europe/Berlin`, of which any part may be left out.
    fn from_str(text: &str) -> Result<Self, Fault> {
        let mut written = Written::default();
        for word in text.replace(", ", ",").replace(" - ", "-").split_whitespace().map(str::to_owned) {
            let is_last = written.time_zone.is_empty();
            match word.split([',', '-']).next().and_then(day) {
                _ if word.starts_with(|c: char| c.is_ascii_digit()) && written.hours.is_empty() => written.hours = word,
                Some(_) if written.days.is_none() => written.days = Some(super::definition::OneOrMany(vec![word])),
                _ if is_last => written.time_zone = word,
                _ => {
                    return Err(Fault::new(format!(
                        "`{text}` is not a window; write `sat,sun 22:00-06:00 Europe/Berlin`"
                    )));
                }
            }
        }
        written.try_into()
    }
}

impl TryFrom<Value> for Window {
    type Error = Fault;

    fn try_from(value: Value) -> Result<Self, Fault> {
        match value {
            Value::String(text) => text.parse(),
            other => document::from_value::<Written>(&other)?.try_into(),
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days: Vec<&str> =
            DAYS.iter().zip(self.days).filter(|&(_, is_in)| is_in).map(|(day, _)| &day[..3]).collect();
        let (opens, closes) = (self.opens.strftime("%H:%M"), self.closes.strftime("%H:%M"));
        write!(f, "{} {opens}-{closes} {}", days.join(","), self.zone)
    }
}

impl Serialize for Window {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl JsonSchema for Window {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Window".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let text = json_schema!({"type": "string"});
        let keys =
            json_schema!({"days": {"type": ["string", "array"]}, "hours": text, "time_zone": text, "timezone": text});
        json_schema!({"title": "window", "type": ["string", "object"], "properties": keys, "additionalProperties": false})
    }
}

impl Window {
    fn zone(&self) -> Result<TimeZone, Fault> {
        let unknown =
            || Fault::new(format!("`{}` is no day or time zone; write one such as `Europe/Berlin`", self.zone));
        TimeZone::get(&self.zone).map_err(|_| unknown())
    }

    pub fn check(&self) -> Result<(), Fault> {
        self.zone().map(drop)
    }

    /// Milliseconds from a moment, in microseconds since 1970, until it is open: 0 while it is.
    pub fn opens_in_ms(&self, now_us: i64) -> Result<u64, Fault> {
        if *self == Self::default() {
            return Ok(0);
        }
        let zone = self.zone()?;
        let find = || {
            let now = Timestamp::from_microsecond(now_us).ok()?;
            let at = |date: Date, time| zone.to_timestamp(date.to_datetime(time)).ok();
            let is_in = |date: &Date| self.days[usize::from(date.weekday().since(Weekday::Monday).unsigned_abs())];
            // Two weeks, since a change of the clocks can swallow one opening whole.
            let dates = zone.to_datetime(now).date().yesterday().ok()?.series(1.day()).take(16);
            dates.filter(is_in).find_map(|date| {
                let last_day = if self.closes <= self.opens { date.tomorrow().ok()? } else { date };
                let (opens, closes) = (at(date, self.opens)?, at(last_day, self.closes)?);
                (closes > now.max(opens)).then(|| now.duration_until(opens).as_micros())
            })
        };
        let micros = find().ok_or_else(|| Fault::new("the window does not open; check the clock"))?;
        Ok(u64::try_from(micros).unwrap_or(0).div_ceil(1000))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn hours_until(window: &str, now: &str) -> f64 {
        let window: Window = window.parse().unwrap();
        assert_eq!(window.to_string().parse(), Ok(window.clone()));
        window.opens_in_ms(now.parse::<Timestamp>().unwrap().as_microsecond()).unwrap() as f64 / 3_600_000.0
    }

    #[test]
    fn hours_over_midnight_belong_to_their_first_day() {
        // 2026-12-25 is a Friday.
        let cases = [
            ("12-25T20:00", 1.0),
            ("12-25T21:00", 0.0),
            ("12-26T04:59", 0.0),
            ("12-26T05:00", 160.0),
            ("12-25T02:00", 19.0),
        ];
        for (now, expected) in cases {
            assert_eq!(hours_until("Fri 22:00-06:00 Europe/Berlin", &format!("2026-{now}Z")), expected, "{now}");
        }
        assert_eq!(hours_until("sat, sun", "2026-12-25T23:30Z"), 0.5);
        assert_eq!(hours_until("sun-tue 9-17", "2026-12-22T17:00Z"), 112.0);
        assert_eq!(hours_until("", "2026-12-22T17:00Z"), 0.0);
    }

    #[test]
    fn it_follows_the_clocks_of_its_zone() {
        // Berlin's clocks go from 02:00 to 03:00 on 2026-03-29.
        assert_eq!(hours_until("sun 04:00-05:00 Europe/Berlin", "2026-03-28T23:00Z"), 3.0);
        assert_eq!(hours_until("sun 02:00-03:00 Europe/Berlin", "2026-03-28T23:00Z"), 169.0);
    }

    #[test]
    fn a_map_says_the_same_and_mistakes_are_named() {
        let map = json!({"days": ["Saturday", "sun"], "hours": "22:00-06:00", "time_zone": "Asia/Tokyo"});
        assert_eq!(Window::try_from(map), "sat-sun 22-6 Asia/Tokyo".parse());
        for (text, word) in [
            ("sat,sux", "not days"),
            ("25:00-26:00", "not hours"),
            ("satrday", "no day or time zone"),
            ("a b", "not a window"),
        ] {
            assert!(
                text.parse::<Window>().and_then(|window| window.check()).unwrap_err().message.contains(word),
                "{text}"
            );
        }
    }
}
