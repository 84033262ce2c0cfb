/** An engine under test. It gets token ids and decodes greedily. */
export interface Contender {
  name: string;
  /** Empties its cache. */
  reset(): Promise<void>;
  generate(
    prompt: number[],
    count: number,
  ): Promise<{ tokens: number[]; firstTokenMs: number; totalMs: number }>;
  close(): Promise<void>;
}
