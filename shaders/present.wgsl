// Draws the decrypted picture, its cursor, Lacuna's own dialog over both, and Lacuna's bar over all.

const CURSOR_SIDE = 64;

struct View {
    size: vec2<i32>,
    // In the window's pixels.
    origin: vec2<f32>,
    // The cursor's corner, in the picture's pixels.
    cursor: vec2<i32>,
    dialog_origin: vec2<i32>,
    // Zero without a dialog.
    dialog_size: vec2<i32>,
    // It starts at the window's corner.
    bar_size: vec2<i32>,
    // The window's pixels for each of the picture's.
    scale: f32,
    has_cursor: u32,
    is_dimmed: u32,
}

@group(0) @binding(0) var<uniform> view: View;
// The cursor's rows, and then the screen's.
@group(0) @binding(1) var<storage, read> picture: array<u32>;
@group(0) @binding(2) var<storage, read> dialog: array<u32>;
@group(0) @binding(3) var<storage, read> bar: array<u32>;

fn is_within(point: vec2<i32>, size: vec2<i32>) -> bool {
    return all(point >= vec2(0)) && all(point < size);
}

fn guest_pixel(near: vec2<i32>) -> vec3<f32> {
    let point = clamp(near, vec2(0), view.size - 1);
    let colour = unpack4x8unorm(picture[CURSOR_SIDE * CURSOR_SIDE + point.y * view.size.x + point.x]).rgb;
    let in_cursor = point - view.cursor;
    if view.has_cursor == 0u || !is_within(in_cursor, vec2(CURSOR_SIDE)) {
        return colour;
    }
    // Its colours are already multiplied by its alpha.
    let cursor = unpack4x8unorm(picture[in_cursor.y * CURSOR_SIDE + in_cursor.x]);
    return saturate(cursor.rgb + colour * (1.0 - cursor.a));
}

fn guest_colour(position: vec2<f32>) -> vec3<f32> {
    let point = (position - view.origin) / view.scale;
    if !is_within(vec2<i32>(floor(point)), view.size) {
        return vec3(0.0);
    }
    if fract(view.scale) == 0.0 {
        return guest_pixel(vec2<i32>(point));
    }
    let corner = vec2<i32>(floor(point - 0.5));
    let weight = fract(point - 0.5);
    let upper = mix(guest_pixel(corner), guest_pixel(corner + vec2(1, 0)), weight.x);
    let lower = mix(guest_pixel(corner + vec2(0, 1)), guest_pixel(corner + vec2(1, 1)), weight.x);
    return mix(upper, lower, weight.y);
}

// One triangle that covers the window.
@vertex
fn cover(@builtin(vertex_index) index: u32) -> @builtin(position) vec4<f32> {
    return vec4(f32(index & 1u) * 4.0 - 1.0, f32(index & 2u) * 2.0 - 1.0, 0.0, 1.0);
}

@fragment
fn paint(@builtin(position) position: vec4<f32>) -> @location(0) vec4<f32> {
    let pixel = vec2<i32>(position.xy);
    if is_within(pixel, view.bar_size) {
        return unpack4x8unorm(bar[pixel.y * view.bar_size.x + pixel.x]);
    }
    let in_dialog = pixel - view.dialog_origin;
    if is_within(in_dialog, view.dialog_size) {
        return unpack4x8unorm(dialog[in_dialog.y * view.dialog_size.x + in_dialog.x]);
    }
    return vec4(guest_colour(position.xy) * select(1.0, 0.35, view.is_dimmed != 0u), 1.0);
}
