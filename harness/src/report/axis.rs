//! A chart's axes: their scale, ticks and labels.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::RangedCoordf64;

/// The title, scale and tick format of an axis.
pub struct Axis {
    pub(super) title: String,
    label: Box<dyn Fn(f64) -> String>,
    scale: Scale,
    ticks: Option<Vec<f64>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Scale {
    Linear,
    Integer,
    Log,
}

impl Axis {
    /// A linear scale that includes zero. `label` formats a tick.
    pub fn linear(title: impl Into<String>, label: impl Fn(f64) -> String + 'static) -> Self {
        Self {
            title: title.into(),
            label: Box::new(label),
            scale: Scale::Linear,
            ticks: None,
        }
    }

    /// A linear scale from zero with ticks at integers only.
    pub fn count(title: impl Into<String>) -> Self {
        Self {
            scale: Scale::Integer,
            ..Self::linear(title, super::format::format_compact)
        }
    }

    /// A scale with ticks at powers of ten. Values of zero or less are drawn at its low end.
    pub fn log(title: impl Into<String>, label: impl Fn(f64) -> String + 'static) -> Self {
        Self {
            scale: Scale::Log,
            ..Self::linear(title, label)
        }
    }

    /// Replaces the automatic ticks.
    #[must_use]
    pub fn with_ticks(mut self, ticks: Vec<f64>) -> Self {
        self.ticks = Some(ticks);
        self
    }

    /// Fits the range to `values`. The upper bound of a linear scale is multiplied by `headroom`.
    pub(super) fn fit_values(
        &self,
        values: impl Iterator<Item = f64>,
        headroom: f64,
    ) -> FittedAxis<'_> {
        let (low, high) = values
            .map(|value| self.to_position(value))
            .filter(|position| position.is_finite())
            .fold(None, |bounds: Option<(f64, f64)>, position| {
                let (low, high) = bounds.unwrap_or((position, position));
                Some((low.min(position), high.max(position)))
            })
            .unwrap_or_default();
        let (low, high) = match self.scale {
            Scale::Log => (low.floor(), high.ceil()),
            Scale::Linear | Scale::Integer => (low.min(0.0), high.max(0.0) * headroom),
        };
        FittedAxis {
            axis: self,
            positions: low..if high > low { high } else { low + 1.0 },
        }
    }

    fn to_position(&self, value: f64) -> f64 {
        match self.scale {
            Scale::Log => value.max(0.0).log10(),
            Scale::Linear | Scale::Integer => value,
        }
    }

    fn to_value(&self, position: f64) -> f64 {
        match self.scale {
            Scale::Log => 10_f64.powf(position),
            Scale::Linear | Scale::Integer => position,
        }
    }
}

/// An axis with a fixed range.
pub(super) struct FittedAxis<'a> {
    axis: &'a Axis,
    positions: Range<f64>,
}

impl FittedAxis<'_> {
    fn to_linear_range(&self) -> RangedCoordf64 {
        self.positions.clone().into()
    }
}

impl Ranged for FittedAxis<'_> {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        let position = self.axis.to_position(*value).max(self.positions.start);
        self.to_linear_range().map(&position, pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if let Some(ticks) = &self.axis.ticks {
            let mut visible_ticks = ticks.clone();
            visible_ticks.retain(|tick| *tick <= self.positions.end);
            return visible_ticks;
        }
        let ticks = self.to_linear_range().key_points(hint).into_iter();
        ticks
            .filter(|tick| self.axis.scale == Scale::Linear || (tick - tick.round()).abs() < 1e-6)
            .map(|tick| self.axis.to_value(tick))
            .collect()
    }

    fn range(&self) -> Range<f64> {
        self.axis.to_value(self.positions.start)..self.axis.to_value(self.positions.end)
    }
}

impl ValueFormatter<f64> for FittedAxis<'_> {
    fn format_ext(&self, value: &f64) -> String {
        (self.axis.label)(*value)
    }
}
