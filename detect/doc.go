// Package detect finds hallucinations in a language model's hidden states, and measures how well
// that works.
//
// A [Study] runs every model on every dataset with every method. [Settings.Prepare] first checks
// and splits each dataset, so bad rows fail before any model is loaded. [Extract] saves the states
// themselves. The caller supplies the backend.
//
// Every score reads higher = more likely hallucinated. Layers index hidden states: 0 is the
// embedding, and the attention of block j belongs to layer j + 1.
package detect
