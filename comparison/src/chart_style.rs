//! The font and colors of every chart.

use plotters::style::RGBColor;

/// The font family of all text.
pub const FONT: &str = "sans-serif";
/// The color of text and axes.
pub const TEXT_COLOR: RGBColor = RGBColor(0x42, 0x4a, 0x53);
/// The color of grid lines.
pub const GRID_COLOR: RGBColor = RGBColor(0xe6, 0xe9, 0xed);

/// Okabe and Ito's palette, which is distinguishable with color blindness: blue, vermilion, green,
/// purple, orange, sky blue, gray in place of their yellow, and black.
pub const PALETTE: [RGBColor; 8] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x77, 0x77, 0x77),
    RGBColor(0x00, 0x00, 0x00),
];
