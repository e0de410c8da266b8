import json,sys,math,collections
d=sys.argv[1]; what=sys.argv[2]
R=[json.loads(l) for l in open(f'{d}/{what}.jsonl')]
gm=lambda v: math.exp(sum(map(math.log,v))/len(v))
if 'exp' in what:
    key='div' if what[0]=='d' else 'til'
    es=sorted(R[0][key],key=int); print(' '*34,*[f'{e:>6}' for e in es]); rat=collections.defaultdict(list)
    for r in R:
        if key not in r: continue
        row={e:min([abs(t[-1]) for t in r[key][e] if key=='div' or t[3]==1]) for e in es}
        b=min(r[key][es[0]],key=lambda t:abs(t[-1]))
        print(f"{r['layer'][:34]:34}",*[f'{row[e]:6.2f}' for e in es],b, *{e for e in es for t in r[key][e] if t[-1]<0})
        for e in es: rat[e].append(row[e]/row[es[0]])
    print(' '*34,*[f'{gm(rat[e]):6.3f}' for e in es])
else:
    for r in R:
        u=r.get('us',{}); lib=[(v,k) for k,v in u.items() if k[:2]=='cu']; 
        if not lib: continue
        dv=min((t for v in r.get('div',{}).values() for t in v),key=lambda t:abs(t[-1]),default=None)
        tl=min((t for v in r.get('til',{}).values() for t in v),key=lambda t:abs(t[-1]),default=None)
        own=min([u.get('tensor cores',1e9),u.get('direct',1e9)]+[x[-1] for x in (dv,tl) if x])
        if min(lib)[0]/own<float(sys.argv[3]): print(f"{r['layer'][:40]:40} {min(lib)[0]/own:5.2f} lib {min(lib)[0]:6.2f} {min(lib)[1][:8]} tc {u.get('tensor cores')} {tl or ''} d {u.get('direct')} {dv or ''}")
