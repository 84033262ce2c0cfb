// Byte-level vocabularies spell each byte as one visible character.

const isVisible = (byte: number) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);

function alphabet(): string[] {
  let substitute = 256;
  return Array.from({ length: 256 }, (_, byte) => String.fromCharCode(isVisible(byte) ? byte : substitute++));
}

/** The character that stands for each byte. */
export const BYTE_CHARACTERS: readonly string[] = alphabet();

/** The byte behind each character code, where there is one. */
export const CHARACTER_BYTES: readonly (number | undefined)[] = BYTE_CHARACTERS.reduce<number[]>(
  (bytes, character, byte) => {
    bytes[character.charCodeAt(0)] = byte;
    return bytes;
  },
  [],
);
