package nf4

var quantizeBlocks = quantizeBlocksPortable
