import type { Question } from "../api/types";

/** What the controls of any kind of question are given. */
export interface Answering {
  question: Question;
  /** Why the last answer was refused. */
  error: Error | null;
  /** `make` returns the fields of the request, or throws if the form is not finished. */
  onAnswer: (make: () => object) => void;
}
