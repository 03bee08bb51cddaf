// AES-256 in counter mode (FIPS 197, SP 800-38A). A word holds a column, first byte lowest.

// The round keys. The host writes the key into the first two.
alias Schedule = array<vec4<u32>, 15>;

struct Patch {
    first_counter: vec4<u32>,
    // Where red, green, blue and alpha lie in a decrypted pixel, in bits.
    shifts: vec4<u32>,
    first_block: u32,
    pixels: u32,
    width: u32,
    first_target: u32,
    target_stride: u32,
}

@group(0) @binding(0) var<storage, read_write> new_schedule: Schedule;
// For each byte, the column that SubBytes and MixColumns make of it in the first row.
@group(1) @binding(0) var new_table: texture_storage_1d<r32uint, write>;

// Software Vulkan reads uniforms and textures several times as fast as storage.
@group(0) @binding(1) var<uniform> schedule: Schedule;
@group(0) @binding(2) var<uniform> patches: array<Patch, 64>;
@group(0) @binding(3) var<storage, read> ciphertext: array<vec4<u32>>;
@group(0) @binding(4) var<storage, read_write> picture: array<u32>;
@group(1) @binding(0) var table: texture_1d<u32>;

fn double(byte: u32) -> u32 {
    return (byte << 1u) ^ ((byte >> 7u) * 0x11bu);
}

fn multiply(left: u32, right: u32) -> u32 {
    var product = 0u;
    for (var bit = 0x80u; bit != 0u; bit >>= 1u) {
        product = double(product) ^ select(0u, left, (right & bit) != 0u);
    }
    return product;
}

// The inverse, as the 254th power, and then the affine map.
fn substitute(byte: u32) -> u32 {
    var square = byte;
    var inverse = 1u;
    for (var step = 0; step < 7; step++) {
        square = multiply(square, square);
        inverse = multiply(inverse, square);
    }
    let spread = inverse ^ (inverse << 1u) ^ (inverse << 2u) ^ (inverse << 3u) ^ (inverse << 4u);
    return (spread ^ (spread >> 8u) ^ 0x63u) & 0xffu;
}

fn substitute_word(word: u32) -> u32 {
    var result = 0u;
    for (var shift = 0u; shift < 32u; shift += 8u) {
        result |= substitute((word >> shift) & 0xffu) << shift;
    }
    return result;
}

// It runs once, so that no round key is ever on the CPU.
@compute @workgroup_size(256)
fn expand_key(@builtin(local_invocation_index) index: u32) {
    let byte = substitute(index);
    textureStore(new_table, index, vec4((double(byte) * 0x01000001u) ^ (byte * 0x01010100u)));
    if index != 0u {
        return;
    }
    for (var round = 2u; round < 15u; round++) {
        var seed = substitute_word(new_schedule[round - 1u].w);
        if round % 2u == 0u {
            seed = ((seed >> 8u) | (seed << 24u)) ^ (1u << (round / 2u - 1u));
        }
        let old = new_schedule[round - 2u];
        let sums = vec4(old.x, old.x ^ old.y, old.x ^ old.y ^ old.z, old.x ^ old.y ^ old.z ^ old.w);
        new_schedule[round] = sums ^ vec4(seed);
    }
}

fn entry(byte: u32) -> u32 {
    return textureLoad(table, byte, 0).x;
}

fn look_up(words: vec4<u32>, shift: u32) -> vec4<u32> {
    let at = (words >> vec4(shift)) & vec4(0xffu);
    return vec4(entry(at.x), entry(at.y), entry(at.z), entry(at.w));
}

fn mixed_row(words: vec4<u32>, shift: u32) -> vec4<u32> {
    let columns = look_up(words, shift);
    return (columns << vec4(shift)) | (columns >> vec4(32u - shift));
}

fn unmixed_row(words: vec4<u32>, shift: u32) -> vec4<u32> {
    return ((look_up(words, shift) >> vec4(8u)) & vec4(0xffu)) << vec4(shift);
}

// The swizzles are ShiftRows.
fn encrypt(block: vec4<u32>) -> vec4<u32> {
    var state = block ^ schedule[0];
    for (var round = 1; round < 14; round++) {
        state = look_up(state, 0u) ^ mixed_row(state.yzwx, 8u) ^ mixed_row(state.zwxy, 16u)
            ^ mixed_row(state.wxyz, 24u) ^ schedule[round];
    }
    return unmixed_row(state, 0u) ^ unmixed_row(state.yzwx, 8u) ^ unmixed_row(state.zwxy, 16u)
        ^ unmixed_row(state.wxyz, 24u) ^ schedule[14];
}

fn swap_bytes(word: u32) -> u32 {
    return (word << 24u) | ((word & 0xff00u) << 8u) | ((word >> 8u) & 0xff00u) | (word >> 24u);
}

// One invocation has one block, which is four pixels: x counts the blocks of patch y.
@compute @workgroup_size(64)
fn decrypt(@builtin(global_invocation_id) id: vec3<u32>) {
    let part = patches[id.y];
    if 4u * id.x >= part.pixels {
        return;
    }
    let counter = vec4(part.first_counter.xyz, swap_bytes(swap_bytes(part.first_counter.w) + id.x));
    let plain = ciphertext[part.first_block + id.x] ^ encrypt(counter);
    let colours = ((plain >> part.shifts.xxxx) & vec4(0xffu))
        | (((plain >> part.shifts.yyyy) & vec4(0xffu)) << vec4(8u))
        | (((plain >> part.shifts.zzzz) & vec4(0xffu)) << vec4(16u))
        | ((plain >> part.shifts.wwww) << vec4(24u));
    for (var lane = 0u; lane < 4u; lane++) {
        let pixel = 4u * id.x + lane;
        if pixel < part.pixels {
            let row = pixel / part.width;
            picture[part.first_target + row * part.target_stride + pixel - row * part.width] = colours[lane];
        }
    }
}
