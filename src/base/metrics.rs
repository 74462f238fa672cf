//! Counters, and their Prometheus text format.

use std::fmt::{Display, Write};
use std::time::Duration;

const BUCKETS_MS: [u64; 13] = [1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000, 600_000];

#[derive(Default)]
pub struct Histogram {
    counts: [u64; BUCKETS_MS.len() + 1],
    sum: Duration,
}

impl Histogram {
    pub fn observe(&mut self, time: Duration) {
        let milliseconds =
            time.as_secs().saturating_mul(1000).saturating_add(time.subsec_nanos().div_ceil(1_000_000).into());
        self.counts[BUCKETS_MS.iter().position(|&bound| milliseconds <= bound).unwrap_or(BUCKETS_MS.len())] += 1;
        self.sum += time;
    }

    pub fn mean(&self) -> Option<Duration> {
        self.sum
            .as_micros()
            .checked_div(self.counts.iter().sum::<u64>().into())
            .map(|it| Duration::from_micros(it as u64))
    }

    /// The lowest bucket's bound within which this share of the times lies.
    pub fn bound_of(&self, percent: u64) -> Option<Duration> {
        let total = self.counts.iter().sum::<u64>();
        let mut within = 0;
        let position = self.counts.iter().position(|count| {
            within += count;
            within > 0 && within * 100 >= total * percent
        });
        BUCKETS_MS.get(position?).map(|&bound| Duration::from_millis(bound))
    }
}

#[derive(Default)]
pub struct MetricsPage {
    pub text: String,
    family: &'static str,
}

impl MetricsPage {
    pub fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        writeln!(self.text, "# HELP tidegate_{name} {help}\n# TYPE tidegate_{name} {kind}").ok();
    }

    pub fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.suffixed_sample("", labels, value);
    }

    fn suffixed_sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<String> = labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escape(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        writeln!(self.text, "tidegate_{}{suffix}{labels} {value}", self.family).ok();
    }

    pub fn gauge(&mut self, name: &'static str, help: &str, value: impl Display) {
        self.family(name, "gauge", help);
        self.sample(&[], value);
    }

    pub fn counter(&mut self, name: &'static str, help: &str, value: u64) {
        self.family(name, "counter", help);
        self.sample(&[], value);
    }

    pub fn histogram(&mut self, label: (&str, &str), histogram: &Histogram) {
        let bounds = BUCKETS_MS.iter().map(|&bound| (bound as f64 / 1000.0).to_string()).chain(["+Inf".into()]);
        let mut total = 0;
        for (bound, count) in bounds.zip(histogram.counts) {
            total += count;
            self.suffixed_sample("_bucket", &[label, ("le", &bound)], total);
        }
        self.suffixed_sample("_sum", &[label], histogram.sum.as_secs_f64());
        self.suffixed_sample("_count", &[label], total);
    }
}
