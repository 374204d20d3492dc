//! A picture in memory, with the few shapes that a plot needs. Colours are written as `0xRRGGBB`.

use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};

pub const INK: u32 = 0x1c2430;
pub const WHITE: u32 = 0xffffff;

const LETTER_WIDTH: i32 = get_raster_width(FontWeight::Regular, RasterHeight::Size16) as i32;
const LETTER_HEIGHT: i32 = 16;
/// A pixel of a letter with this intensity is drawn in full ink. It is below 255 so that thin strokes are dark enough.
const FULL_INTENSITY: f64 = 220.0;

/// Which part of a text stands at the position that it is given.
#[derive(Clone, Copy)]
pub enum Anchor {
    Start,
    Middle,
    End,
}

pub struct Canvas {
    width: i32,
    height: i32,
    pixels: Vec<[u8; 3]>,
}

impl Canvas {
    pub fn white(width: i32, height: i32) -> Self {
        Self { width, height, pixels: vec![[0xff; 3]; (width * height) as usize] }
    }

    /// Lays `colour` over one pixel. A pixel outside the picture is ignored.
    pub fn blend(&mut self, x: i32, y: i32, colour: u32, opacity: f64) {
        if !(0..self.width).contains(&x) || !(0..self.height).contains(&y) {
            return;
        }
        let opacity = opacity.clamp(0.0, 1.0);
        let [_, channels @ ..] = colour.to_be_bytes();
        let pixel = &mut self.pixels[(y * self.width + x) as usize];
        for (channel, new) in pixel.iter_mut().zip(channels) {
            let old = f64::from(*channel);
            *channel = (old + (f64::from(new) - old) * opacity).round() as u8;
        }
    }

    /// Draws a vertical line with round ends and smooth edges.
    pub fn stroke(&mut self, x: i32, top: i32, bottom: i32, radius: i32, colour: u32) {
        for y in top - radius..=bottom + radius {
            let dy = y - y.clamp(top, bottom);
            for dx in -radius..=radius {
                let distance = f64::from(dx).hypot(f64::from(dy));
                self.blend(x + dx, y, colour, f64::from(radius) + 0.5 - distance);
            }
        }
    }

    pub fn disc(&mut self, x: i32, y: i32, radius: i32, colour: u32) {
        self.stroke(x, y, y, radius, colour);
    }

    /// Writes one line of text whose middle is at the height `y`.
    pub fn text(&mut self, x: i32, y: i32, anchor: Anchor, text: &str) {
        let text_width = LETTER_WIDTH * text.chars().count() as i32;
        let start = match anchor {
            Anchor::Start => x,
            Anchor::Middle => x - text_width / 2,
            Anchor::End => x - text_width,
        };
        for (letter, left) in text.chars().zip((start..self.width).step_by(LETTER_WIDTH as usize)) {
            self.letter(left, y - LETTER_HEIGHT / 2, letter);
        }
    }

    fn letter(&mut self, left: i32, top: i32, letter: char) {
        let Some(glyph) = get_raster(letter, FontWeight::Regular, RasterHeight::Size16) else { return };
        for (row, y) in glyph.rows().zip(top..) {
            for (&intensity, x) in row.iter().zip(left..) {
                self.blend(x, y, INK, f64::from(intensity) / FULL_INTENSITY);
            }
        }
    }

    pub fn to_png(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.width as u32, self.height as u32);
        encoder.set_color(png::ColorType::Rgb);
        let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(self.pixels.as_flattened()));
        written.expect("the pixels fit the header, and a vector takes any bytes");
        bytes
    }
}
