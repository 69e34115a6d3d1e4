// Questions to `fanfold ui`.

const PATIENCE_MILLISECONDS = 60_000;

export async function ask(path) {
  const reply = await fetch(`api/${path}`, { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) }).catch(() => {
    throw new Error("fanfold ui is not answering, so what is shown may be out of date");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

/** The answers that a view needs. Each is asked for again when the run's failures have changed, or if asking failed. */
export class Answers {
  entries = new Map();

  constructor(redraw) {
    this.redraw = redraw;
  }

  /** Called at each poll. What the view has not used since the last one is forgotten. */
  expire(revision) {
    this.revision = revision;
    for (const [key, entry] of this.entries) {
      if (!entry.isUsed) this.entries.delete(key);
      if (entry.error) entry.asked = null;
      entry.isUsed = false;
    }
  }

  /** Gives the latest `answer` or `error` under that key, which is neither at first. */
  get(path, key = path) {
    if (!this.entries.has(key)) this.entries.set(key, {});
    const entry = this.entries.get(key);
    const question = `${this.revision} ${path}`;
    entry.isUsed = true;
    if (entry.asked !== question && !entry.isOpen) {
      Object.assign(entry, { asked: question, isOpen: true });
      const settle = (result) => {
        Object.assign(entry, { error: null, isOpen: false }, result);
        this.redraw();
      };
      ask(path).then((answer) => settle({ answer }), ({ message }) => settle({ error: message }));
    }
    return entry;
  }
}
