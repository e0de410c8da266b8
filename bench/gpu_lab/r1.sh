l() { o=$1; shift; timeout 100 .gpu/bin/lab "$@" >> $OUT/$o.jsonl; }
l exp t .gpu/exp.jsonl first 0,4,8,132,136,256,32768,131072,4096,16,4112,12288,20480,32,65536,512,1024,2048,64 1.3
l dexp d .gpu/dexp.jsonl first 0,1,2,32 1.6
l first lod .gpu/all.jsonl first 0 2.2
l last lod .gpu/conv.jsonl last 0 1.7
