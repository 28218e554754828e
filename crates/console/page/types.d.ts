// What `src/views` sends. Moments are Unix seconds unless they are strings.

export type State = "failed" | "failing" | "stuck" | "unseen" | "progressing" | "deleting" | "converged" | "plain";

export interface Content {
  status: Status;
  /** Null while there is nothing to show. */
  view: Overview | Workloads | ObjectView | HistoryView | Charts | null;
}

export interface Status {
  scope: { context: string; namespace: string; actingAs: string | null };
  isLoading: boolean;
  kinds: number;
  refused: string[];
  refusal: string | null;
  stalled: string[];
  outage: { since: number; message: string } | null;
}

export interface Reference {
  resource: string;
  kind: string;
  namespace: string;
  name: string;
}

export interface Progress {
  done: number;
  wanted: number;
  word: string;
}

export interface Card extends Reference {
  state: State;
  detail: string;
  progress: Progress | null;
  since: number | null;
  trouble: string | null;
}

export interface Link extends Omit<Reference, "resource"> {
  resource: string | null;
  count: number;
  state: string;
}

export interface Cause {
  reason: string;
  message: string;
  advice: string;
  since: string | null;
  waitingHelps: "no" | "maybe" | "yes";
  chain: Link[];
}

export interface Section {
  count: number;
  entries: { card: Card | null; causes: Cause[] }[];
  more: number;
}

export interface Behind {
  states: State[];
  first: number;
  step: number;
  points: (number[] | null)[];
  now: number[];
}

export interface Overview {
  name: "overview";
  stuck: Section;
  moving: Section;
  unreadable: string[];
  error: string | null;
  objects: number;
  behind: Behind;
  arrivals: { object: Reference; at: number; seconds: number }[];
}

export interface Workloads {
  name: "workloads";
  cards: Card[];
  count: number;
  page: number;
  pages: number;
  owner: Reference | null;
}

export interface Present {
  card: Card;
  created: number;
  labels: [string, string][];
  moreLabels: number;
  owners: Reference[];
  causes: Cause[];
  moreCauses: number;
  unreadable: string[];
  error: string | null;
}

export interface Absent {
  card: null;
  kind: string | null;
  absence: string;
}

export interface Group {
  resource: string;
  kind: string;
  owner: string;
  count: number;
  states: [State, number][];
  cells: [namespace: string, name: string, state: State][];
}

export type Tree = { card: Card; children: Tree[] } | { group: Group };

export interface ObjectView {
  name: "object";
  head: Present | Absent;
  tree: Tree | null;
}

export interface Change {
  field: string;
  before: string | null;
  after: string | null;
  isAfterLost: boolean;
}

export interface Entry {
  revision: string;
  time: string;
  deed: string;
  user: string;
  manager: string;
  followsGap: boolean;
  withheld: string | null;
  changes: Change[];
  moreChanges: number;
}

export interface HistoryView {
  name: "history";
  head: Present | Absent;
  history: { entries: Entry[]; endsWithGap: boolean } | { error: string };
}

export interface Times {
  resource: string;
  kind: string;
  count: number;
  median: number;
  p95: number;
  longest: number;
  bars: number[];
}

export interface Charts {
  name: "charts";
  behind: Behind;
  bounds: number[];
  times: Times[];
  kinds: { resource: string; kind: string }[];
}
